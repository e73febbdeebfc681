package leveret.conformance.boot;

import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.BatchMessageListener;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.batch.SimpleBatchingStrategy;
import org.springframework.amqp.rabbit.core.BatchingRabbitTemplate;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.context.annotation.Bean;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.stereotype.Component;

/** A producer's batch is one message that the listener splits; a consumer's batch is settled by one ack. */
@Component
class Batching implements Check {
    private static final int SIZE = 5;

    public static final Queue PACKED = new Queue(Check.unique("packed"));

    private final Queue loose = new Queue(Check.unique("loose"));
    private final Inbox<Integer> unpacked = new Inbox<>();
    private final RabbitTemplate template;
    private final AmqpAdmin admin;
    private final RabbitListenerEndpointRegistry listeners;

    Batching(RabbitTemplate template, AmqpAdmin admin, RabbitListenerEndpointRegistry listeners) {
        this.template = template;
        this.admin = admin;
        this.listeners = listeners;
    }

    @Bean
    Declarables batchingTopology() {
        return new Declarables(PACKED, loose);
    }

    @RabbitListener(id = "unpacker", queues = "#{T(leveret.conformance.boot.Batching).PACKED}", autoStartup = "false")
    void onPart(int number) {
        unpacked.add(number);
    }

    @Override
    public void run() throws Exception {
        byProducer();
        byConsumer();
    }

    private void byProducer() throws Exception {
        var scheduler = new ThreadPoolTaskScheduler();
        scheduler.initialize();
        try {
            var whenFull = new SimpleBatchingStrategy(SIZE, Integer.MAX_VALUE, TimeUnit.HOURS.toMillis(1));
            var batcher = new BatchingRabbitTemplate(template.getConnectionFactory(), whenFull, scheduler);
            batcher.setMessageConverter(template.getMessageConverter());
            sendTwoBatches(batcher, PACKED);
        } finally {
            scheduler.shutdown();
        }
        Check.expect("messages that hold the batches", ready(PACKED), 2L);
        listeners.getListenerContainer("unpacker").start();
        unpacked.expect("the batches' parts", numbers(0, 2 * SIZE));
    }

    private void byConsumer() throws Exception {
        sendTwoBatches(template, loose);
        Inbox<List<Integer>> batches = new Inbox<>();
        var container = new SimpleMessageListenerContainer(template.getConnectionFactory());
        container.setQueues(loose);
        container.setConsumerBatchEnabled(true);
        container.setBatchSize(SIZE);
        container.setPrefetchCount(SIZE); // so the second batch comes only if the ack freed all of the first
        container.setMessageListener((BatchMessageListener) messages -> batches.add(
                messages.stream().map(message -> (Integer) template.getMessageConverter().fromMessage(message)).toList()));
        container.start();
        try {
            batches.expect("batches", List.of(numbers(0, SIZE), numbers(SIZE, 2 * SIZE)));
        } finally {
            container.stop();
        }
        Check.expect("messages left", ready(loose), 0L);
    }

    private static void sendTwoBatches(RabbitTemplate sender, Queue queue) {
        sender.invoke(channel -> {
            numbers(0, 2 * SIZE).forEach(n -> channel.convertAndSend(queue.getName(), n));
            channel.waitForConfirmsOrDie(TimeUnit.SECONDS.toMillis(WAIT_SECONDS));
            return null;
        });
    }

    private long ready(Queue queue) {
        return admin.getQueueInfo(queue.getName()).getMessageCount();
    }

    private static List<Integer> numbers(int from, int to) {
        return IntStream.range(from, to).boxed().toList();
    }
}
