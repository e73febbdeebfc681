package leveret.conformance.boot;

import java.util.Collections;
import java.util.Date;
import java.util.List;
import java.util.Map;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageProperties;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** Spring retries a failing listener, then rejects. The message comes back by a waiting queue, and x-death counts. */
@Component
class DeadLetters implements Check {
    private static final int ATTEMPTS = 3; // as in application.properties
    private static final long ROUNDS = 2;

    private static final String WAITING = Check.unique("waiting");
    public static final Queue WORK =
            QueueBuilder.durable(Check.unique("work")).deadLetterExchange("").deadLetterRoutingKey(WAITING).build();

    private final Inbox<Long> attempts = new Inbox<>();
    private final Inbox<MessageProperties> givenUp = new Inbox<>();
    private final RabbitTemplate template;

    DeadLetters(RabbitTemplate template) {
        this.template = template;
    }

    @Bean
    Declarables deadLettersTopology() {
        return new Declarables(
                WORK,
                QueueBuilder.durable(WAITING).ttl(20).deadLetterExchange("").deadLetterRoutingKey(WORK.getName()).build());
    }

    @RabbitListener(queues = "#{T(leveret.conformance.boot.DeadLetters).WORK}")
    void onWork(Message message) {
        MessageProperties properties = message.getMessageProperties();
        long round = properties.getRetryCount(); // Spring reads it from x-death
        if (round == ROUNDS) {
            givenUp.add(properties);
            return;
        }
        attempts.add(round);
        throw new IllegalStateException("failing on purpose");
    }

    @Override
    public void run() throws Exception {
        template.convertAndSend(WORK.getName(), "poison");
        for (long round = 0; round < ROUNDS; round++) {
            attempts.expect("attempts, by round", Collections.nCopies(ATTEMPTS, round));
        }

        MessageProperties properties = givenUp.take("the message after its last round", 1).get(0);
        List<Map<String, ?>> deaths = properties.getXDeathHeader();
        Check.expect("deaths in " + deaths, deaths.size(), 2);
        expectDeath(deaths.get(0), WAITING, "expired");
        expectDeath(deaths.get(1), WORK.getName(), "rejected");
        Check.expect("the first reason", properties.getHeaders().get("x-first-death-reason"), "rejected");
    }

    private static void expectDeath(Map<String, ?> death, String queue, String reason) {
        Check.expect("queue", death.get("queue"), queue);
        Check.expect("reason", death.get("reason"), reason);
        Check.expect("count", death.get("count"), ROUNDS);
        Check.expect("exchange", death.get("exchange"), "");
        Check.expect("routing keys", death.get("routing-keys"), List.of(queue));
        Check.expect("the time in " + death + " is a date", death.get("time") instanceof Date, true);
    }
}
