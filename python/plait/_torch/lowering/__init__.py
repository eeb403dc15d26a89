"""From a captured call to a graph of Plait's ops."""
