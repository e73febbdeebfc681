package leveret.conformance.boot;

import java.util.List;
import java.util.concurrent.TimeUnit;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** A backlog is delivered by priority, and in order within one. A priority above the queue's counts as its highest. */
@Component
class Priorities implements Check {
    public static final Queue QUEUE = QueueBuilder.durable(Check.unique("priorities")).maxPriority(5).build();

    private final Inbox<String> inbox = new Inbox<>();
    private final RabbitTemplate template;
    private final RabbitListenerEndpointRegistry listeners;

    Priorities(RabbitTemplate template, RabbitListenerEndpointRegistry listeners) {
        this.template = template;
        this.listeners = listeners;
    }

    @Bean
    Declarables prioritiesTopology() {
        return new Declarables(QUEUE);
    }

    @RabbitListener(id = "triage", queues = "#{T(leveret.conformance.boot.Priorities).QUEUE}", autoStartup = "false")
    void onTicket(String ticket) {
        inbox.add(ticket);
    }

    @Override
    public void run() throws Exception {
        template.invoke(channel -> {
            for (String ticket : List.of("1a", "5a", "0a", "9a", "1b", "3a", "5b")) {
                channel.convertAndSend("", QUEUE.getName(), ticket, message -> {
                    message.getMessageProperties().setPriority(ticket.charAt(0) - '0');
                    return message;
                });
            }
            channel.waitForConfirmsOrDie(TimeUnit.SECONDS.toMillis(WAIT_SECONDS));
            return null;
        });
        listeners.getListenerContainer("triage").start();
        inbox.expect("tickets", List.of("5a", "9a", "5b", "3a", "1a", "1b", "0a"));
    }
}
