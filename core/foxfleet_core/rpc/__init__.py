"""gRPC servers, channels, credentials, the control stream and the status client."""
