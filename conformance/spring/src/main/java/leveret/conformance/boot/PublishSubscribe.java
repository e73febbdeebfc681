package leveret.conformance.boot;

import java.util.List;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.Binding;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.FanoutExchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** Every subscriber gets every event, in order, for as long as it is bound. */
@Component
class PublishSubscribe implements Check {
    public static final Queue FIRST = new AnonymousQueue();
    public static final Queue SECOND = new AnonymousQueue();

    private final FanoutExchange exchange = new FanoutExchange(Check.unique("events"));
    private final Binding firstBinding = BindingBuilder.bind(FIRST).to(exchange);
    private final Inbox<String> firstInbox = new Inbox<>();
    private final Inbox<String> secondInbox = new Inbox<>();
    private final RabbitTemplate template;
    private final AmqpAdmin admin;

    PublishSubscribe(RabbitTemplate template, AmqpAdmin admin) {
        this.template = template;
        this.admin = admin;
    }

    @Bean
    Declarables publishSubscribeTopology() {
        return new Declarables(exchange, FIRST, SECOND, firstBinding, BindingBuilder.bind(SECOND).to(exchange));
    }

    @RabbitListener(queues = "#{T(leveret.conformance.boot.PublishSubscribe).FIRST}")
    void firstSubscriber(String event) {
        firstInbox.add(event);
    }

    @RabbitListener(queues = "#{T(leveret.conformance.boot.PublishSubscribe).SECOND}")
    void secondSubscriber(String event) {
        secondInbox.add(event);
    }

    @Override
    public void run() throws Exception {
        List<String> events = List.of("created", "geändert", "deleted");
        // Order holds only within a channel, and invoke keeps to one.
        template.invoke(channel -> {
            events.forEach(event -> channel.convertAndSend(exchange.getName(), "ignored", event));
            return null;
        });
        firstInbox.expect("the first subscriber's events", events);
        secondInbox.expect("the second subscriber's events", events);

        admin.removeBinding(firstBinding);
        template.invoke(channel -> {
            channel.convertAndSend(exchange.getName(), "", "later");
            channel.convertAndSend(FIRST.getName(), "end");
            return null;
        });
        firstInbox.expect("after unbinding", List.of("end"));
        secondInbox.expect("while still bound", List.of("later"));
    }
}
