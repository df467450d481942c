"""Network definitions, their model file and the engines that run them."""
