"""Captions over HTTP, and cameras that report to MQTT and a webhook. See `docs/serve.md`."""
