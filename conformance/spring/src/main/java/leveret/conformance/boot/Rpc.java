package leveret.conformance.boot;

import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;

/** Concurrent callers each get their own answer, by direct reply-to and by temporary reply queues. */
@Component
class Rpc implements Check {
    private static final int CALLS = 20;

    public static final Queue QUEUE = new Queue(Check.unique("rpc"));

    private final Inbox<String> replyAddresses = new Inbox<>();
    private final RabbitTemplate template;

    Rpc(RabbitTemplate template) {
        this.template = template;
    }

    @Bean
    Declarables rpcTopology() {
        return new Declarables(QUEUE);
    }

    @RabbitListener(queues = "#{T(leveret.conformance.boot.Rpc).QUEUE}")
    String square(String number, @Header(AmqpHeaders.REPLY_TO) String replyTo) {
        replyAddresses.add(replyTo);
        int n = Integer.parseInt(number);
        return String.valueOf(n * n);
    }

    @Override
    public void run() throws Exception {
        // The stock template quietly falls back to temporary queues, so the address is checked too.
        call(template, "amq.rabbitmq.reply-to.");

        RabbitTemplate withReplyQueues = new RabbitTemplate(template.getConnectionFactory());
        withReplyQueues.setMessageConverter(template.getMessageConverter());
        withReplyQueues.setReplyTimeout(TimeUnit.SECONDS.toMillis(WAIT_SECONDS));
        withReplyQueues.setUseTemporaryReplyQueues(true);
        call(withReplyQueues, "amq.gen-");
    }

    private void call(RabbitTemplate caller, String replyPrefix) throws Exception {
        List<Callable<Object>> calls = IntStream.range(0, CALLS)
                .<Callable<Object>>mapToObj(n -> () -> caller.convertSendAndReceive(QUEUE.getName(), String.valueOf(n)))
                .toList();
        ExecutorService threads = Executors.newFixedThreadPool(4);
        try {
            List<Future<Object>> answers = threads.invokeAll(calls, WAIT_SECONDS, TimeUnit.SECONDS);
            for (int n = 0; n < CALLS; n++) {
                Check.expect("the square of " + n + " by " + replyPrefix, answers.get(n).get(), String.valueOf(n * n));
            }
        } finally {
            threads.shutdownNow();
        }
        for (String address : replyAddresses.take("reply addresses", CALLS)) {
            Check.expect(address + " starts with " + replyPrefix, address.startsWith(replyPrefix), true);
        }
    }
}
