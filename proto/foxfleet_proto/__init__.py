"""The gRPC protocol between foxfleet's services."""
