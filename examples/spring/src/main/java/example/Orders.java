package example;

import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

/**
 * Publishes three orders, waits for the broker to confirm each, and then consumes and acknowledges them.
 *
 * <p>Start a broker, and run: mvn --quiet --file examples/spring/pom.xml spring-boot:run
 */
@SpringBootApplication
public class Orders {
    private static final String QUEUE = "example.spring.orders";
    private static final List<String> ORDERS = List.of("order 1", "order 2", "order 3");

    private final CountDownLatch unprocessed = new CountDownLatch(ORDERS.size());

    public static void main(String[] args) {
        // A service would stay open, and go on listening.
        SpringApplication.run(Orders.class, args).close();
    }

    // A message survives a restart if its queue is durable and it is persistent, as Spring's are by default.
    @Bean
    Queue queue() {
        return QueueBuilder.durable(QUEUE).build();
    }

    // Spring acknowledges when this returns: if the program dies first, the message is delivered again.
    @RabbitListener(id = "worker", queues = QUEUE, autoStartup = "false")
    void process(String order) {
        System.out.println("processed " + order);
        unprocessed.countDown();
    }

    @Bean
    ApplicationRunner publishThenListen(RabbitTemplate template, RabbitListenerEndpointRegistry listeners) {
        return arguments -> {
            for (String order : ORDERS) {
                // The default exchange, "", routes to the queue that the key names.
                CorrelationData answer = new CorrelationData();
                template.convertAndSend("", QUEUE, order, answer);
                // For throughput, publish many and then wait for their confirms.
                CorrelationData.Confirm confirm = answer.getFuture().get(30, TimeUnit.SECONDS);
                // A message that reaches no queue is confirmed too, but it is returned first.
                if (!confirm.ack() || answer.getReturned() != null) {
                    throw new IllegalStateException(order + " was not stored: " + confirm + ", " + answer.getReturned());
                }
                System.out.println("confirmed " + order);
            }

            listeners.getListenerContainer("worker").start();
            if (!unprocessed.await(30, TimeUnit.SECONDS)) {
                throw new IllegalStateException("not every order arrived");
            }
        };
    }
}
