"""Makes distributed tensors, and reads them by hand: nothing rests on Paddle's uneven shards."""

import numpy as np
import paddle.distributed as dist

from ..support.arrays import array, numpy, tensor


def distribute(values, mesh, placements, grad=True):
    return dist.shard_tensor(tensor(values, grad=grad), mesh, placements)


def whole(x):
    shape, dtype = x._local_shape, str(x.dtype).removeprefix("paddle.")
    shards = []
    dist.all_gather_object(
        shards, numpy(x._local_value()) if all(shape) else array(np.zeros(shape), dtype)
    )
    shards = [shards[rank] for rank in x.process_mesh.process_ids]
    for size, placement in reversed(list(zip(x.process_mesh.shape, x.placements, strict=True))):
        groups = [shards[i : i + size] for i in range(0, len(shards), size)]
        if placement.is_shard():
            shards = [np.concatenate(each, placement.get_dim()) for each in groups]
        else:
            shards = [sum(each) if placement.is_partial() else each[0] for each in groups]
    assert list(shards[0].shape) == list(x.shape)
    return shards[0]
