package leveret.conformance.boot;

import java.nio.charset.StandardCharsets;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.DirectExchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.ReturnedMessage;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** Each publish is confirmed under its own correlation id; an unroutable one is returned first. */
@Component
class Confirms implements Check {
    private static final int MESSAGES = 100;

    private record Confirm(String id, boolean ack, String cause) {}

    private final DirectExchange exchange = new DirectExchange(Check.unique("direct"));
    private final Queue queue = new Queue(Check.unique("confirmed"));
    private final Inbox<Confirm> confirms = new Inbox<>();
    private final Inbox<ReturnedMessage> returns = new Inbox<>();
    private final RabbitTemplate template;

    Confirms(RabbitTemplate template) {
        this.template = template;
        template.setReturnsCallback(returns::add);
        template.setConfirmCallback((correlation, ack, cause) -> {
            if (correlation != null) { // the other checks share the template, and send none
                confirms.add(new Confirm(correlation.getId(), ack, cause));
            }
        });
    }

    @Bean
    Declarables confirmsTopology() {
        return new Declarables(exchange, queue, BindingBuilder.bind(queue).to(exchange).with("known"));
    }

    @Override
    public void run() throws Exception {
        routed();
        unroutable();
        missingExchange();
    }

    private void routed() throws Exception {
        Set<String> sent = new HashSet<>();
        Set<Confirm> acks = new HashSet<>();
        for (int n = 0; n < MESSAGES; n++) {
            String id = "message-" + n;
            template.convertAndSend(exchange.getName(), "known", id, new CorrelationData(id));
            sent.add(id);
            acks.add(new Confirm(id, true, null));
        }
        Check.expect("confirms", new HashSet<>(confirms.take("confirms", MESSAGES)), acks);

        Set<Object> queued = new HashSet<>();
        for (int n = 0; n < MESSAGES; n++) {
            queued.add(template.receiveAndConvert(queue.getName()));
        }
        Check.expect("messages queued once confirmed", queued, sent);
        Check.expect("other messages", template.receiveAndConvert(queue.getName()), null);
    }

    private void unroutable() throws Exception {
        CorrelationData correlation = new CorrelationData("unroutable");
        template.convertAndSend(exchange.getName(), "unknown", "returned", correlation);
        confirms.expect("the unroutable message's confirm", List.of(new Confirm("unroutable", true, null)));
        Check.expect("returned before it was confirmed", correlation.getReturned() != null, true);

        ReturnedMessage returned = returns.take("returns", 1).get(0);
        Check.expect("reason", returned.getReplyCode() + " " + returned.getReplyText(), "312 NO_ROUTE");
        Check.expect("exchange", returned.getExchange(), exchange.getName());
        Check.expect("routing key", returned.getRoutingKey(), "unknown");
        Check.expect("body", new String(returned.getMessage().getBody(), StandardCharsets.UTF_8), "\"returned\"");
    }

    /** The broker closes the channel, which Spring logs as an error and reports as a nack. */
    private void missingExchange() throws Exception {
        CorrelationData correlation = new CorrelationData("lost");
        // Hold the channel until the nack: if Spring hands it back as it closes, it names itself as the cause.
        template.invoke(channel -> {
            channel.convertAndSend(Check.unique("missing-on-purpose"), "known", "lost", correlation);
            return correlation.getFuture().orTimeout(WAIT_SECONDS, TimeUnit.SECONDS).join();
        });
        Confirm nack = confirms.take("the nack for a missing exchange", 1).get(0);
        boolean notFound = nack.id().equals("lost") && !nack.ack() && String.valueOf(nack.cause()).contains("reply-code=404");
        Check.expect(nack + " is a nack with 404", notFound, true);
    }
}
