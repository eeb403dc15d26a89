"""From a graph to a torch.fx.GraphModule."""
