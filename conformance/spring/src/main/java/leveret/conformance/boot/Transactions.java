package leveret.conformance.boot;

import java.util.List;
import java.util.concurrent.TimeUnit;
import leveret.conformance.Check;
import leveret.conformance.Inbox;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.transaction.RabbitTransactionManager;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;
import org.springframework.transaction.support.TransactionTemplate;

/** Taking a message and sending its successor happen together, or not at all. */
@Component
class Transactions implements Check {
    private final Queue orders = new Queue(Check.unique("orders"));
    private final Queue invoices = new Queue(Check.unique("invoices"));
    private final CachingConnectionFactory confirming;

    Transactions(CachingConnectionFactory confirming) {
        this.confirming = confirming;
    }

    @Bean
    Declarables transactionsTopology() {
        return new Declarables(orders, invoices);
    }

    @Override
    public void run() throws Exception {
        // Boot's factory puts every channel in confirm mode, which rules out transactions.
        var connections = new CachingConnectionFactory(confirming.getRabbitConnectionFactory());
        try {
            RabbitTemplate template = new RabbitTemplate(connections);
            template.setChannelTransacted(true);
            inTemplate(template);
            inListener(template);
        } finally {
            connections.destroy();
        }
    }

    private void inTemplate(RabbitTemplate template) {
        var transaction = new TransactionTemplate(new RabbitTransactionManager(template.getConnectionFactory()));
        template.convertAndSend(orders.getName(), "order");
        transaction.executeWithoutResult(status -> {
            Check.expect("the order", template.receiveAndConvert(orders.getName()), "order");
            template.convertAndSend(invoices.getName(), "rolled back");
            status.setRollbackOnly();
        });
        transaction.executeWithoutResult(status -> {
            Check.expect("the order after a rollback", await(template, orders), "order");
            template.convertAndSend(invoices.getName(), "committed");
        });
        expectOnlyTheCommit(template);
    }

    private void inListener(RabbitTemplate template) throws Exception {
        Inbox<Boolean> redelivered = new Inbox<>();
        var container = new SimpleMessageListenerContainer(template.getConnectionFactory());
        container.setQueues(orders);
        container.setChannelTransacted(true);
        container.setErrorHandler(expected -> {});
        container.setMessageListener(message -> {
            boolean again = message.getMessageProperties().isRedelivered();
            template.convertAndSend(invoices.getName(), again ? "committed" : "rolled back");
            redelivered.add(again);
            if (!again) {
                throw new IllegalStateException("failing on purpose");
            }
        });
        template.convertAndSend(orders.getName(), "order");
        container.start();
        try {
            redelivered.expect("deliveries, by whether they were repeats", List.of(false, true));
        } finally {
            container.stop();
        }
        expectOnlyTheCommit(template);
    }

    private void expectOnlyTheCommit(RabbitTemplate template) {
        Check.expect("the invoice", await(template, invoices), "committed");
        Check.expect("another invoice", template.receiveAndConvert(invoices.getName()), null);
        Check.expect("an order left over", template.receiveAndConvert(orders.getName()), null);
    }

    private static Object await(RabbitTemplate template, Queue queue) {
        return template.receiveAndConvert(queue.getName(), TimeUnit.SECONDS.toMillis(WAIT_SECONDS));
    }
}
