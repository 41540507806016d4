"""What a worker can time. Each module has `prepare(backend, order, tuner) -> Job`."""

KINDS = {
    "product": "product",
    "memory": "bandwidth",
    "to_device": "bandwidth",
    "from_device": "bandwidth",
    "train": "training",
    "data_parallel": "scaling",
    "sharded": "scaling",
    "all_reduce": "scaling",
}
