package leveret.conformance;

import com.rabbitmq.http.client.Client;
import com.rabbitmq.http.client.GetAckMode;
import com.rabbitmq.http.client.GetEncoding;
import com.rabbitmq.http.client.HttpClientException;
import com.rabbitmq.http.client.domain.BindingInfo;
import com.rabbitmq.http.client.domain.ExchangeInfo;
import com.rabbitmq.http.client.domain.InboundMessage;
import com.rabbitmq.http.client.domain.NodeInfo;
import com.rabbitmq.http.client.domain.OutboundMessage;
import com.rabbitmq.http.client.domain.PolicyInfo;
import com.rabbitmq.http.client.domain.QueryParameters;
import com.rabbitmq.http.client.domain.QueueInfo;
import com.rabbitmq.http.client.domain.UserPermissions;
import java.net.URI;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/** Manages the broker at AMQP_HTTP_URL through Hop, in a vhost of its own, and exits 1 if a check fails. */
public final class Hop {
    private static final int WAIT_SECONDS = 30;

    private interface Check {
        void run() throws Exception;
    }

    // The slash and the space have to survive in a path.
    private final String vhost = "conformance/hop " + UUID.randomUUID();
    private final URI api;
    private final Client client;

    private Hop(String url) throws Exception {
        api = URI.create(url).resolve("/api/");
        client = new Client(api.toString());
    }

    public static void main(String[] args) throws Exception {
        String url = System.getenv().getOrDefault("AMQP_HTTP_URL", "");
        if (url.isEmpty()) {
            System.err.println("hop: set AMQP_HTTP_URL to the broker's management port, or run `make conformance`");
            System.exit(1);
        }
        System.exit(new Hop(url).runChecks() ? 0 : 1);
    }

    private boolean runChecks() {
        Map<String, Check> checks = new LinkedHashMap<>();
        checks.put("list", this::list);
        checks.put("declare", this::declare);
        checks.put("bind", this::bind);
        checks.put("purge", this::purge);
        checks.put("users", this::users);
        checks.put("policies", this::policies);

        client.createVhost(vhost);
        client.updatePermissions(vhost, client.whoAmI().getName(), UserPermissions.FULL);
        int failed = 0;
        for (Map.Entry<String, Check> check : checks.entrySet()) {
            try {
                check.getValue().run();
                System.out.println("ok   " + check.getKey());
            } catch (Exception e) {
                failed++;
                System.out.println("FAIL " + check.getKey());
                e.printStackTrace(System.out);
            }
        }
        client.deleteVhost(vhost);
        System.out.printf("hop: %d passed, %d failed%n", checks.size() - failed, failed);
        return failed == 0;
    }

    private void list() {
        String node = client.getOverview().getNode();
        expect("nodes", client.getNodes().stream().map(NodeInfo::getName).toList(), List.of(node));
        expect("our vhost is listed", client.getVhosts().stream().anyMatch(v -> v.getName().equals(vhost)), true);
        expect("a built-in exchange is listed",
                client.getExchanges(vhost).stream().anyMatch(e -> e.getName().equals("amq.topic")), true);

        List<String> queues = List.of("list.a", "list.b", "list.c");
        queues.forEach(this::declareQueue);
        expect("queues", names(client.getQueues(vhost)), queues);
        var page = client.getQueues(vhost, new QueryParameters().pagination().pageSize(2).query());
        expect("the first page", names(page.getItemsAsList()), queues.subList(0, 2));
        expect("pages", page.getPageCount(), 2);
        expect("queues in the definitions",
                client.getDefinitions().getQueues().stream().filter(q -> q.getVhost().equals(vhost)).count(), 3L);
    }

    private void declare() throws Exception {
        client.declareQueue(vhost, "orders",
                new QueueInfo(true, false, false, Map.of("x-queue-type", "quorum", "x-max-length", 10)));
        QueueInfo queue = client.getQueue(vhost, "orders");
        expect("the queue's type", queue.getType(), "quorum");
        expect("its limit", queue.getArguments().get("x-max-length"), 10);
        expectRefusal("another declaration", 400, () -> declareQueue("orders"));
        client.deleteQueue(vhost, "orders");
        expect("a deleted queue", client.getQueue(vhost, "orders"), null);

        client.declareExchange(vhost, "events", new ExchangeInfo("headers", true, false, true, Map.of()));
        ExchangeInfo exchange = client.getExchange(vhost, "events");
        expect("the exchange",
                List.of(exchange.getType(), exchange.isDurable(), exchange.isInternal()), List.of("headers", true, true));
        client.deleteExchange(vhost, "events");
        expect("a deleted exchange", client.getExchange(vhost, "events"), null);
    }

    private void bind() {
        declareQueue("bound");
        client.declareExchange(vhost, "front", new ExchangeInfo("fanout", true, false));
        client.bindExchange(vhost, "amq.topic", "front", "");
        client.bindQueue(vhost, "bound", "amq.topic", "order.*");
        var bindings = client.getQueueBindingsBetween(vhost, "amq.topic", "bound");
        expect("keys", bindings.stream().map(BindingInfo::getRoutingKey).toList(), List.of("order.*"));
        expect("a matching key is routed", publish("front", "order.paid", "paid"), true);
        expect("another key is routed", publish("front", "invoice.paid", "stray"), false);
        expect("messages", take("bound"), List.of("paid"));

        client.unbindQueue(vhost, "bound", "amq.topic", "order.*");
        expect("routed after unbinding", publish("front", "order.paid", "late"), false);
    }

    private void purge() throws Exception {
        declareQueue("purged");
        List.of("a", "b", "c").forEach(body -> publish("amq.default", "purged", body));
        await("messages ready", () -> client.getQueue(vhost, "purged").getMessagesReady(), 3L);
        client.purgeQueue(vhost, "purged");
        expect("messages after the purge", take("purged"), List.of());
    }

    private void users() throws Exception {
        String user = "conformance.hop." + UUID.randomUUID();
        client.createUser(user, "first".toCharArray(), List.of("management"));
        try {
            client.updatePermissions(vhost, user, new UserPermissions("^mine", "^mine", "^mine"));
            expect("permission to configure", client.getPermissions(vhost, user).getConfigure(), "^mine");
            Client theirs = login(user, "first");
            expect("who they are", theirs.whoAmI().getName(), user);
            theirs.declareQueue(vhost, "mine", new QueueInfo(true, false, false));
            expectRefusal("a queue outside their pattern", 401,
                    () -> theirs.declareQueue(vhost, "yours", new QueueInfo(true, false, false)));
            expectRefusal("listing users", 401, theirs::getUsers);

            client.updateUser(user, "second".toCharArray(), List.of("monitoring"));
            expect("their tags", login(user, "second").whoAmI().getTags(), List.of("monitoring"));
            expectRefusal("the old password", 401, theirs::whoAmI);
        } finally {
            client.deleteUser(user);
        }
        expect("a deleted user", client.getUser(user), null);
    }

    private void policies() throws Exception {
        declareQueue("capped");
        Map<String, Object> definition = Map.of("max-length", 2);
        client.declarePolicy(vhost, "cap", new PolicyInfo("^capped$", 1, "queues", definition));
        expect("policies", client.getPolicies(vhost).stream().map(PolicyInfo::getDefinition).toList(), List.of(definition));
        await("the queue's policy", () -> client.getQueue(vhost, "capped").getPolicy(), "cap");
        List.of("a", "b", "c").forEach(body -> publish("amq.default", "capped", body));
        expect("messages within the limit", take("capped"), List.of("b", "c"));

        client.deletePolicy(vhost, "cap");
        expect("policies left", client.getPolicies(vhost), List.of());
    }

    private Client login(String user, String password) throws Exception {
        URI anonymous = new URI(api.getScheme(), null, api.getHost(), api.getPort(), api.getPath(), null, null);
        return new Client(anonymous.toURL(), user, password);
    }

    private void declareQueue(String name) {
        client.declareQueue(vhost, name, new QueueInfo(true, false, false));
    }

    private boolean publish(String exchange, String key, String body) {
        return client.publish(vhost, exchange, key, new OutboundMessage().payload(body));
    }

    private List<String> take(String queue) {
        return client.get(vhost, queue, 10, GetAckMode.ACK_REQUEUE_FALSE, GetEncoding.AUTO).stream()
                .map(InboundMessage::getPayload).toList();
    }

    private static List<String> names(List<QueueInfo> queues) {
        return queues.stream().map(QueueInfo::getName).toList();
    }

    private static void expect(String what, Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new IllegalStateException(what + ": got " + got + ", want " + want);
        }
    }

    private static void expectRefusal(String what, int status, Check request) throws Exception {
        try {
            request.run();
        } catch (HttpClientException e) {
            expect("the status for " + what, e.status(), status);
            return;
        }
        throw new IllegalStateException(what + " was accepted");
    }

    /** RabbitMQ updates a queue's figures every few seconds. */
    private static void await(String what, Supplier<Object> read, Object want) throws InterruptedException {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(WAIT_SECONDS);
        while (!want.equals(read.get()) && System.nanoTime() < deadline) {
            Thread.sleep(100);
        }
        expect(what, read.get(), want);
    }
}
