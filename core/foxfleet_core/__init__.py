"""What the services share: config, episodes, the agent network, formations and RPC set-up."""
