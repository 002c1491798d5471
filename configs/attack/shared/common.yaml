title: null  # its name in tables and figures; null is the usual one
eot: null  # gradients to average; null is 8 for a randomised model, else 1
