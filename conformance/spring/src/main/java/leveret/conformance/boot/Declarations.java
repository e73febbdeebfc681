package leveret.conformance.boot;

import java.util.List;
import java.util.concurrent.TimeUnit;
import leveret.conformance.Check;
import org.springframework.amqp.AmqpException;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.FanoutExchange;
import org.springframework.amqp.core.HeadersExchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.connection.RabbitUtils;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** RabbitAdmin declares, inspects, purges and deletes, and tells a missing queue from a mismatched one. */
@Component
class Declarations implements Check {
    private final FanoutExchange front = new FanoutExchange(Check.unique("front"));
    private final HeadersExchange regions = new HeadersExchange(Check.unique("regions"));
    private final Queue queue = QueueBuilder.durable(Check.unique("europe")).quorum().deliveryLimit(5).build();
    private final RabbitTemplate template;
    private final AmqpAdmin admin;

    Declarations(RabbitTemplate template, AmqpAdmin admin) {
        this.template = template;
        this.admin = admin;
    }

    @Bean
    Declarables declarationsTopology() {
        return new Declarables(
                front,
                regions,
                queue,
                BindingBuilder.bind(regions).to(front),
                BindingBuilder.bind(queue).to(regions).where("region").matches("eu"));
    }

    @Override
    public void run() {
        template.invoke(channel -> {
            for (String region : List.of("eu", "us", "eu")) {
                channel.convertAndSend(front.getName(), "", "order", message -> {
                    message.getMessageProperties().setHeader("region", region);
                    return message;
                });
            }
            channel.waitForConfirmsOrDie(TimeUnit.SECONDS.toMillis(WAIT_SECONDS));
            return null;
        });
        Check.expect("messages purged", admin.purgeQueue(queue.getName()), 2);

        try {
            admin.declareQueue(QueueBuilder.durable(queue.getName()).quorum().deliveryLimit(6).build());
            throw new IllegalStateException("a declaration with other arguments was accepted");
        } catch (AmqpException e) {
            Check.expect(e + " is a mismatch to Spring", RabbitUtils.isMismatchedQueueArgs(e), true);
        }

        String named = admin.declareQueue().getName();
        Check.expect("the queue that the broker named", admin.getQueueInfo(named).getName(), named);
        admin.deleteQueue(named);
        Check.expect("a deleted queue", admin.getQueueInfo(named), null);
    }
}
