apiVersion: v2
name: weir
description: A Kafka proxy that filters, masks and validates records in flight, as a gateway or an injected sidecar
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [kafka, proxy, sidecar]
