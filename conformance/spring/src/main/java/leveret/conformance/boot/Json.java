package leveret.conformance.boot;

import java.util.List;
import leveret.conformance.Check;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.context.annotation.Bean;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.stereotype.Component;

/** Objects travel as JSON to a listener in each type of container, and their answers travel back. */
@Component
class Json implements Check {
    record Order(String customer, List<Integer> cents) {}

    record Invoice(String customer, int total, String container) {}

    public static final Queue SIMPLE = new AnonymousQueue();
    public static final Queue DIRECT = new AnonymousQueue();

    private final RabbitTemplate template;
    private final RabbitListenerEndpointRegistry listeners;

    Json(RabbitTemplate template, RabbitListenerEndpointRegistry listeners) {
        this.template = template;
        this.listeners = listeners;
    }

    @Bean
    Declarables jsonTopology() {
        return new Declarables(SIMPLE, DIRECT);
    }

    @RabbitListener(id = "simpleBilling", queues = "#{T(leveret.conformance.boot.Json).SIMPLE}")
    Invoice billInSimple(Order order) {
        return bill(order, "simpleBilling");
    }

    @RabbitListener(id = "directBilling", queues = "#{T(leveret.conformance.boot.Json).DIRECT}", containerFactory = "direct")
    Invoice billInDirect(Order order) {
        return bill(order, "directBilling");
    }

    private Invoice bill(Order order, String listener) {
        int total = order.cents().stream().mapToInt(Integer::intValue).sum();
        return new Invoice(order.customer(), total, listeners.getListenerContainer(listener).getClass().getSimpleName());
    }

    @Override
    public void run() {
        Check.expect("the invoice", order(SIMPLE), new Invoice("Zoë 商店", 350, "SimpleMessageListenerContainer"));
        Check.expect("the invoice", order(DIRECT), new Invoice("Zoë 商店", 350, "DirectMessageListenerContainer"));
    }

    private Invoice order(Queue queue) {
        Order order = new Order("Zoë 商店", List.of(100, 250));
        return template.convertSendAndReceiveAsType(queue.getName(), order, new ParameterizedTypeReference<Invoice>() {});
    }
}
