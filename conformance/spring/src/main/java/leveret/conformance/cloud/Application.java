package leveret.conformance.cloud;

import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import leveret.conformance.cloud.Instance.Receipt;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootVersion;
import org.springframework.cloud.bus.endpoint.RefreshBusEndpoint;
import org.springframework.cloud.stream.binding.InputBindingLifecycle;
import org.springframework.cloud.stream.function.StreamBridge;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.support.MessageBuilder;

/** Runs two instances of a Spring Cloud Stream and Bus service against AMQP_URL, and exits 1 if a check fails. */
public final class Application {
    private static final String RUN = Check.unique("cloud");
    private static final int MESSAGES = 40;
    private static final int ACCOUNTS = 5; // odd, so that taking turns does not look like partitioning

    private final ApplicationContext first;
    private final ApplicationContext second;
    private final StreamBridge bridge;

    private Application(ApplicationContext first, ApplicationContext second) {
        this.first = first;
        this.second = second;
        this.bridge = first.getBean(StreamBridge.class);
    }

    public static void main(String[] args) {
        Check.requireBrokerUrl();
        System.setProperty("greeting", "hello");
        int status = 1;
        try (var first = start(0); var second = start(1)) {
            var application = new Application(first, second);
            Map<String, Check> checks = new LinkedHashMap<>();
            checks.put("groups", application::groups);
            checks.put("partitions", application::partitions);
            checks.put("deadLetterQueue", application::deadLetterQueue);
            checks.put("busRefresh", application::busRefresh);
            boolean passed = Check.runAll("spring cloud on boot " + SpringBootVersion.getVersion(), checks);
            application.deleteTopology();
            status = passed ? 0 : 1;
        } catch (RuntimeException e) {
            e.printStackTrace();
            status = 1;
        }
        System.exit(status);
    }

    private static ConfigurableApplicationContext start(int index) {
        return SpringApplication.run(
                Instance.class, "--spring.config.name=cloud", "--run=" + RUN,
                "--spring.cloud.stream.instance-index=" + index);
    }

    /** Each group gets every message once, and its instances share them. */
    private void groups() throws Exception {
        List<String> orders = IntStream.range(0, MESSAGES).mapToObj(n -> "order-" + n).sorted().toList();
        orders.forEach(order -> bridge.send("orders", order));
        for (Inbox<Receipt> group : List.of(Instance.SHIPPED, Instance.AUDITED)) {
            List<Receipt> receipts = group.take("a group's orders", MESSAGES);
            Check.expect("a group's orders", receipts.stream().map(Receipt::payload).sorted().toList(), orders);
            Check.expect("instances that had some", receipts.stream().map(Receipt::instance).distinct().count(), 2L);
        }
    }

    /** An account's entries all go to the instance that has its partition. */
    private void partitions() throws Exception {
        for (int n = 0; n < MESSAGES; n++) {
            bridge.send("entries", MessageBuilder.withPayload(String.valueOf(n)).setHeader("account", n % ACCOUNTS).build());
        }
        List<Receipt> receipts = Instance.POSTED.take("entries", MESSAGES);
        Check.expect("different entries", receipts.stream().map(Receipt::payload).distinct().count(), (long) MESSAGES);
        Check.expect("instances that had some", receipts.stream().map(Receipt::instance).distinct().count(), 2L);
        // Which instance that is depends on the release's hash.
        Map<Integer, Integer> owners = new HashMap<>();
        for (Receipt receipt : receipts) {
            int account = Integer.parseInt(receipt.payload()) % ACCOUNTS;
            int owner = owners.computeIfAbsent(account, unseen -> receipt.instance());
            Check.expect("the instance for account " + account, receipt.instance(), owner);
        }
    }

    /** The binder retries, then moves the message to the group's dead-letter queue with the cause. */
    private void deadLetterQueue() throws Exception {
        bridge.send("payments", "bad card");
        Instance.REFUSED.expect("attempts", List.of("bad card", "bad card"));
        long wait = TimeUnit.SECONDS.toMillis(Check.WAIT_SECONDS);
        Message dead = first.getBean(RabbitTemplate.class).receive(RUN + ".payments.bank.dlq", wait);
        Check.expect("a dead letter came", dead != null, true);
        Check.expect("its body", new String(dead.getBody(), StandardCharsets.UTF_8), "bad card");
        Map<String, Object> headers = dead.getMessageProperties().getHeaders();
        Check.expect("its first exchange", headers.get("x-original-exchange"), RUN + ".payments");
        Check.expect("its stack has the cause",
                String.valueOf(headers.get("x-exception-stacktrace")).contains("failing on purpose"), true);
    }

    /** The refresh endpoint of one instance makes the other read its configuration again. */
    private void busRefresh() throws Exception {
        Instance.Greeting greeting = second.getBean("greeting", Instance.Greeting.class);
        Check.expect("the greeting at first", greeting.text(), "hello");
        System.setProperty("greeting", "bonjour");
        Check.expect("the greeting before the refresh", greeting.text(), "hello");

        first.getBean(RefreshBusEndpoint.class).busRefresh();
        Check.expect("instances refreshed", new HashSet<>(Instance.REFRESHED.take("refreshes", 2)), Set.of(0, 1));
        Check.expect("the greeting after the refresh", greeting.text(), "bonjour");
    }

    private void deleteTopology() {
        // A running binding would declare its queue again.
        Stream.of(first, second).forEach(instance -> instance.getBean(InputBindingLifecycle.class).stop());
        AmqpAdmin admin = first.getBean(AmqpAdmin.class);
        Stream.of("orders.shipping", "orders.audit", "entries.ledger-0", "entries.ledger-1",
                        "payments.bank", "payments.bank.dlq")
                .forEach(queue -> admin.deleteQueue(RUN + "." + queue));
        Stream.of("orders", "entries", "payments", "dlx", "bus")
                .forEach(exchange -> admin.deleteExchange(RUN + "." + exchange));
    }
}
