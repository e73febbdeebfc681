<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%level %logger{0}: %message%n</pattern>
    </encoder>
  </appender>
  <!-- These log the failures that the checks cause on purpose, or look-ups that succeed a moment later. -->
  <logger name="org.springframework.amqp.rabbit.retry" level="ERROR"/>
  <logger name="org.springframework.amqp.rabbit.listener.ConditionalRejectingErrorHandler" level="ERROR"/>
  <logger name="org.springframework.amqp.listener.ConditionalRejectingErrorHandler" level="ERROR"/>
  <logger name="org.springframework.cloud.function" level="ERROR"/>
  <logger name="org.springframework.integration.handler.LoggingHandler" level="OFF"/>
  <root level="WARN">
    <appender-ref ref="console"/>
  </root>
</configuration>
