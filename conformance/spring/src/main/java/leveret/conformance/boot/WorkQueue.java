package leveret.conformance.boot;

import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.AbstractMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;

/** A stuck worker holds only its prefetch; another gets the rest, and what the first held when it goes. */
@Component
class WorkQueue implements Check {
    private static final int PREFETCH = AbstractMessageListenerContainer.DEFAULT_PREFETCH_COUNT;
    private static final int TASKS = PREFETCH + 50;

    private record Task(int number, boolean redelivered) {}

    public static final Queue QUEUE = new Queue(Check.unique("tasks"));

    private final Inbox<Task> stuckInbox = new Inbox<>();
    private final Inbox<Task> quickInbox = new Inbox<>();
    private final CountDownLatch unstick = new CountDownLatch(1);
    private final RabbitTemplate template;
    private final AmqpAdmin admin;
    private final RabbitListenerEndpointRegistry listeners;

    WorkQueue(RabbitTemplate template, AmqpAdmin admin, RabbitListenerEndpointRegistry listeners) {
        this.template = template;
        this.admin = admin;
        this.listeners = listeners;
    }

    @Bean
    Declarables workQueueTopology() {
        return new Declarables(QUEUE);
    }

    @RabbitListener(id = "stuck", queues = "#{T(leveret.conformance.boot.WorkQueue).QUEUE}", autoStartup = "false")
    void stuckWorker(String number, @Header(AmqpHeaders.REDELIVERED) boolean redelivered) throws InterruptedException {
        stuckInbox.add(new Task(Integer.parseInt(number), redelivered));
        Check.expect("the stuck worker was released", unstick.await(4L * WAIT_SECONDS, TimeUnit.SECONDS), true);
    }

    @RabbitListener(id = "quick", queues = "#{T(leveret.conformance.boot.WorkQueue).QUEUE}", autoStartup = "false")
    void quickWorker(String number, @Header(AmqpHeaders.REDELIVERED) boolean redelivered) {
        quickInbox.add(new Task(Integer.parseInt(number), redelivered));
    }

    @Override
    public void run() throws Exception {
        template.invoke(channel -> {
            IntStream.range(0, TASKS).forEach(n -> channel.convertAndSend(QUEUE.getName(), String.valueOf(n)));
            channel.waitForConfirmsOrDie(TimeUnit.SECONDS.toMillis(WAIT_SECONDS));
            return null;
        });

        var stuck = (AbstractMessageListenerContainer) listeners.getListenerContainer("stuck");
        var quick = listeners.getListenerContainer("quick");
        var stopped = new CountDownLatch(1);
        try {
            stuck.start();
            stuckInbox.expect("the stuck worker's task", tasks(0, 1, false));
            awaitReady(TASKS - PREFETCH);
            quick.start();
            quickInbox.expect("tasks beyond the stuck worker's prefetch", tasks(PREFETCH, TASKS, false));

            // It finishes the task in hand, then drops its channel with the others unacknowledged.
            stuck.setForceStop(true);
            stuck.stop(stopped::countDown);
        } finally {
            unstick.countDown();
        }
        quickInbox.expect("tasks that the stuck worker left", tasks(1, PREFETCH, true));
        Check.expect("the stuck worker stopped", stopped.await(WAIT_SECONDS, TimeUnit.SECONDS), true);

        quick.stop();
        long left = admin.getQueueInfo(QUEUE.getName()).getMessageCount();
        Check.expect("tasks left once all were acknowledged", left, 0L);
    }

    /** The first delivery does not say that the rest of the prefetch has followed. */
    private void awaitReady(long want) {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(WAIT_SECONDS);
        long ready;
        do {
            ready = admin.getQueueInfo(QUEUE.getName()).getMessageCount();
        } while (ready > want && System.nanoTime() < deadline);
        Check.expect("tasks ready beside the stuck worker", ready, want);
    }

    private static List<Task> tasks(int from, int to, boolean redelivered) {
        return IntStream.range(from, to).mapToObj(n -> new Task(n, redelivered)).toList();
    }
}
