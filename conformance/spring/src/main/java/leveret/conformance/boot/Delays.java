package leveret.conformance.boot;

import java.util.concurrent.TimeUnit;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** A delayed exchange holds each message for its own delay, and the listener can read what that was. */
@Component
@SuppressWarnings("removal") // Spring AMQP 4.2 deprecates these methods, and applications still call them
class Delays implements Check {
    private static final long DELAY_MILLIS = 1000;

    private record Arrival(String body, Long delay, long nanos) {}

    public static final Queue QUEUE = new AnonymousQueue();

    private final Inbox<Arrival> inbox = new Inbox<>();
    private final RabbitTemplate template;
    private final AmqpAdmin admin;

    Delays(RabbitTemplate template, AmqpAdmin admin) {
        this.template = template;
        this.admin = admin;
    }

    @Bean
    Declarables delaysTopology() {
        return new Declarables(QUEUE);
    }

    @RabbitListener(queues = "#{T(leveret.conformance.boot.Delays).QUEUE}")
    void onReminder(String body, Message message) {
        inbox.add(new Arrival(body, message.getMessageProperties().getReceivedDelayLong(), System.nanoTime()));
    }

    @Override
    public void run() throws Exception {
        Object product = template.execute(channel -> channel.getConnection().getServerProperties().get("product"));
        if (String.valueOf(product).equals("RabbitMQ")) {
            throw new Skipped("RabbitMQ needs a third-party plugin for this");
        }
        TopicExchange exchange = new TopicExchange(Check.unique("delayed"));
        exchange.setDelayed(true);
        admin.declareExchange(exchange);
        try {
            admin.declareBinding(BindingBuilder.bind(QUEUE).to(exchange).with("remind.*"));
            long sent = System.nanoTime();
            send(exchange, "tomorrow", TimeUnit.DAYS.toMillis(1));
            send(exchange, "soon", DELAY_MILLIS);
            Arrival soon = expect("soon", DELAY_MILLIS);
            long waited = TimeUnit.NANOSECONDS.toMillis(soon.nanos() - sent);
            Check.expect(waited + " ms is at least the delay", waited >= DELAY_MILLIS, true);

            send(exchange, "now", null);
            expect("now", null);
        } finally {
            admin.deleteExchange(exchange.getName());
        }
    }

    private void send(TopicExchange exchange, String body, Long delayMillis) {
        template.convertAndSend(exchange.getName(), "remind.me", body, message -> {
            message.getMessageProperties().setDelayLong(delayMillis);
            return message;
        });
    }

    private Arrival expect(String body, Long delayMillis) throws Exception {
        Arrival arrival = inbox.take("the reminder for " + body, 1).get(0);
        Check.expect("the next reminder", arrival.body(), body);
        Check.expect("the delay of " + body, arrival.delay(), delayMillis);
        return arrival;
    }
}
