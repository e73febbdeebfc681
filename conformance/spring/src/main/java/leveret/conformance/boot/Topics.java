package leveret.conformance.boot;

import java.util.List;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;

/** A subscriber gets the keys that its patterns match, once each, and no others. */
@Component
class Topics implements Check {
    public static final Queue ORDERS = new AnonymousQueue();
    public static final Queue ACCOUNTS = new AnonymousQueue();

    private final TopicExchange exchange = new TopicExchange(Check.unique("topics"));
    private final Inbox<String> orderKeys = new Inbox<>();
    private final Inbox<String> accountKeys = new Inbox<>();
    private final RabbitTemplate template;

    Topics(RabbitTemplate template) {
        this.template = template;
    }

    @Bean
    Declarables topicsTopology() {
        return new Declarables(
                exchange,
                ORDERS,
                ACCOUNTS,
                BindingBuilder.bind(ORDERS).to(exchange).with("order.#"),
                BindingBuilder.bind(ORDERS).to(exchange).with("end"),
                BindingBuilder.bind(ACCOUNTS).to(exchange).with("*.paid"),
                BindingBuilder.bind(ACCOUNTS).to(exchange).with("invoice.#"),
                BindingBuilder.bind(ACCOUNTS).to(exchange).with("end"));
    }

    @RabbitListener(queues = "#{T(leveret.conformance.boot.Topics).ORDERS}")
    void onOrder(@Header(AmqpHeaders.RECEIVED_ROUTING_KEY) String key) {
        orderKeys.add(key);
    }

    @RabbitListener(queues = "#{T(leveret.conformance.boot.Topics).ACCOUNTS}")
    void onAccount(@Header(AmqpHeaders.RECEIVED_ROUTING_KEY) String key) {
        accountKeys.add(key);
    }

    @Override
    public void run() throws Exception {
        // "end" goes last on the same channel, so a key that was wrongly routed would show before it.
        List<String> keys = List.of("order", "order.paid", "order.paid.eu", "invoice.paid", "orders.paid", "end");
        template.invoke(channel -> {
            keys.forEach(key -> channel.convertAndSend(exchange.getName(), key, "event"));
            return null;
        });
        orderKeys.expect("order.#", List.of("order", "order.paid", "order.paid.eu", "end"));
        accountKeys.expect("*.paid and invoice.#", List.of("order.paid", "invoice.paid", "orders.paid", "end"));
    }
}
