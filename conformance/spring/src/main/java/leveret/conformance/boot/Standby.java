package leveret.conformance.boot;

import com.rabbitmq.client.ShutdownSignalException;
import java.util.List;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.connection.RabbitUtils;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.ListenerContainerConsumerFailedEvent;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.context.annotation.Bean;
import org.springframework.context.event.EventListener;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.stereotype.Component;

/** A second exclusive listener is refused in the way that makes Spring keep trying, and takes over from the first. */
@Component
class Standby implements Check {
    public static final Queue QUEUE = new Queue(Check.unique("exclusive"));

    private final Inbox<String> inbox = new Inbox<>();
    private final Inbox<ListenerContainerConsumerFailedEvent> refusals = new Inbox<>();
    private final RabbitTemplate template;
    private final RabbitListenerEndpointRegistry listeners;

    Standby(RabbitTemplate template, RabbitListenerEndpointRegistry listeners) {
        this.template = template;
        this.listeners = listeners;
    }

    @Bean
    Declarables standbyTopology() {
        return new Declarables(QUEUE);
    }

    @RabbitListener(id = "active", queues = "#{T(leveret.conformance.boot.Standby).QUEUE}", exclusive = true)
    void onActive(String job) {
        inbox.add("active: " + job);
    }

    @RabbitListener(id = "spare", queues = "#{T(leveret.conformance.boot.Standby).QUEUE}",
            exclusive = true, autoStartup = "false")
    void onSpare(String job) {
        inbox.add("spare: " + job);
    }

    @EventListener
    void onFailure(ListenerContainerConsumerFailedEvent event) {
        if (event.getSource() == listeners.getListenerContainer("spare")) {
            refusals.add(event);
        }
    }

    @Override
    public void run() throws Exception {
        var spare = (SimpleMessageListenerContainer) listeners.getListenerContainer("spare");
        spare.setRecoveryInterval(200);
        spare.start();
        ListenerContainerConsumerFailedEvent refusal = refusals.take("the spare's refusal", 1).get(0);
        boolean inUse = NestedExceptionUtils.getRootCause(refusal.getThrowable()) instanceof ShutdownSignalException close
                && RabbitUtils.isExclusiveUseChannelClose(close);
        Check.expect(refusal + " is exclusive use to Spring", inUse && !refusal.isFatal(), true);

        template.convertAndSend(QUEUE.getName(), "first");
        inbox.expect("while both run", List.of("active: first"));
        listeners.getListenerContainer("active").stop();
        template.convertAndSend(QUEUE.getName(), "second");
        inbox.expect("once the first has stopped", List.of("spare: second"));
    }
}
