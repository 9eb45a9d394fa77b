"""Makes the paid calls: queues, limits, retries and journals them."""
