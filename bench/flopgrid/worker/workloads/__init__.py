"""Each module here builds one kind of work for a worker to time.

A workload's module has `prepare(backend, request) -> Job`, where the request is the host's `Prepare` and names the
module. It may also have `stage`, for the part of that work which times nothing, and `TAKES_FUNCTIONS`, if a user's own
function can be its kernel.
"""
