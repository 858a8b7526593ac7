"""The HTTP listeners: status, metrics, the page and the webhook."""
