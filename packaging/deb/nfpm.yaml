name: leveret
arch: ${GOARCH}
version: ${VERSION}
section: net
maintainer: The Leveret project
description: |
  Message broker for RabbitMQ's clients
  It speaks AMQP 0-9-1 and RabbitMQ's management API, in one program.
depends: [passwd]
umask: 0o022
contents:
  - {src: dist/staged/leveret, dst: /usr/bin/leveret}
  - {src: packaging/deb/leveret.service, dst: /usr/lib/systemd/system/leveret.service}
  - {src: packaging/deb/leveret.conf, dst: /etc/leveret/leveret.conf, type: config}
  - {src: README.md, dst: /usr/share/doc/leveret/README.md}
  - {src: docs, dst: /usr/share/doc/leveret/docs, type: tree}
scripts:
  postinstall: packaging/deb/postinst
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
