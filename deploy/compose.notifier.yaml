# Adds notifications: SLICEQ_TARGETS=/path/targets.yaml docker compose -f deploy/compose.yaml -f deploy/compose.notifier.yaml up
x-targets: &targets
  type: bind
  source: ${SLICEQ_TARGETS:?the absolute path of your targets file}
  target: /etc/sliceq/targets.yaml
  read_only: true
  bind: {create_host_path: false}

services:
  status:
    environment:
      SLICEQ_NOTIFY_TARGETS: /etc/sliceq/targets.yaml
    volumes: [*targets]

  notifier:
    extends: {file: compose.yaml, service: admission}
    # A new volume takes its owner from the image, in which only this folder is sliceq's.
    command: [serve, notifier, --bind=0.0.0.0, --port=8080, --data=/home/sliceq]
    environment:
      # For compose.jobs.yaml.
      SLICEQ_KAFKA_USER: ${SLICEQ_KAFKA_PASSWORD:+sliceq}
      SLICEQ_KAFKA_PASSWORD: ${SLICEQ_KAFKA_PASSWORD:-}
      SLICEQ_KAFKA_SASL_MECHANISM: ${SLICEQ_KAFKA_PASSWORD:+PLAIN}
      SLICEQ_NOTIFY_TARGETS: /etc/sliceq/targets.yaml
    volumes: [*targets, "notifier:/home/sliceq"]
    depends_on:
      status: {condition: service_healthy} # the topics are there

volumes:
  notifier:
