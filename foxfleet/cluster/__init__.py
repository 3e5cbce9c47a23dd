"""Kubernetes support: the client commands, and the controller, provisioning and probe processes that run in pods."""
