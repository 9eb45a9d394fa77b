"""The built-in metrics, and the wrapper through which adapters call any metric."""
