package leveret.conformance.boot;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.FanoutExchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.boot.logging.LogLevel;
import org.springframework.boot.logging.LoggingSystem;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;

/** After the broker is killed, Spring reconnects, declares and consumes by itself, and no confirmed message is lost. */
@Component
class Recovery implements Check {
    private static final int ORDERS = 100;
    private static final Duration RESTART_WAIT = Duration.ofMinutes(2);

    public static final Queue SIMPLE = new AnonymousQueue();
    public static final Queue DIRECT = new AnonymousQueue();
    public static final Queue BACKLOG = new Queue(Check.unique("backlog"));

    private record Delivery(int order, boolean redelivered) {}

    private final FanoutExchange exchange = new FanoutExchange(Check.unique("transient"), false, false);
    private final Inbox<String> simpleInbox = new Inbox<>();
    private final Inbox<String> directInbox = new Inbox<>();
    private final Inbox<Delivery> unacknowledged = new Inbox<>();
    private final RabbitTemplate template;
    private final RabbitListenerEndpointRegistry listeners;
    private final ApplicationContext context;

    Recovery(RabbitTemplate template, RabbitListenerEndpointRegistry listeners, ApplicationContext context) {
        this.template = template;
        this.listeners = listeners;
        this.context = context;
    }

    @Bean
    Declarables recoveryTopology() {
        return new Declarables(
                exchange, SIMPLE, DIRECT, BACKLOG,
                BindingBuilder.bind(SIMPLE).to(exchange),
                BindingBuilder.bind(DIRECT).to(exchange));
    }

    @RabbitListener(id = "simpleSurvivor", queues = "#{T(leveret.conformance.boot.Recovery).SIMPLE}")
    void inSimple(String event) {
        simpleInbox.add(event);
    }

    @RabbitListener(id = "directSurvivor", queues = "#{T(leveret.conformance.boot.Recovery).DIRECT}",
            containerFactory = "direct")
    void inDirect(String event) {
        directInbox.add(event);
    }

    @RabbitListener(id = "holdingSurvivor", queues = "#{T(leveret.conformance.boot.Recovery).BACKLOG}", ackMode = "MANUAL")
    void hold(int order, @Header(AmqpHeaders.REDELIVERED) boolean redelivered) {
        unacknowledged.add(new Delivery(order, redelivered));
    }

    @Override
    public void run() throws Exception {
        String restartUrl = System.getenv("RESTART_URL");
        if (restartUrl == null) {
            throw new Skipped("RESTART_COMMAND does not say how to kill and restart this broker");
        }
        listeners.getListenerContainerIds().stream()
                .filter(id -> !id.endsWith("Survivor"))
                .forEach(id -> listeners.getListenerContainer(id).stop(() -> {}));

        broadcast("before");
        template.invoke(channel -> {
            IntStream.range(0, ORDERS).forEach(order -> channel.convertAndSend(BACKLOG.getName(), order));
            channel.waitForConfirmsOrDie(TimeUnit.SECONDS.toMillis(WAIT_SECONDS));
            return null;
        });
        unacknowledged.expect("orders before the kill", deliveries(false));

        // Every listener would log each failed attempt to connect, with its stack.
        LoggingSystem logging = context.getBean(LoggingSystem.class);
        logging.setLogLevel("org.springframework.amqp", LogLevel.OFF);
        try {
            restart(restartUrl);
            // Nothing here has touched the broker since, so the listener came back by itself.
            unacknowledged.expect("orders after the restart", deliveries(true));
            broadcast("after");
        } finally {
            logging.setLogLevel("org.springframework.amqp", null);
        }
        Check.expect("health after the restart", Release.health(context).status(), "UP");
    }

    private void broadcast(String event) throws Exception {
        template.convertAndSend(exchange.getName(), "", event);
        simpleInbox.expect("events in the simple container", List.of(event));
        directInbox.expect("events in the direct container", List.of(event));
    }

    private static void restart(String url) throws IOException, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(url)).POST(HttpRequest.BodyPublishers.noBody())
                .timeout(RESTART_WAIT);
        var response = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        Check.expect("the restart's status, with " + response.body(), response.statusCode(), 204);
    }

    private static List<Delivery> deliveries(boolean redelivered) {
        return IntStream.range(0, ORDERS).mapToObj(order -> new Delivery(order, redelivered)).toList();
    }
}
