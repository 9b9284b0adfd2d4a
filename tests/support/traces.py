"""A small trace, shaped like a production one."""

import random

from aliquot.tools.replay.trace import read_nodes, read_pods, to_capacity

SHAPES = [(3000, 1, 810), (11000, 1, 1000), (9000, 1, 470), (4000, 1, 320), (20000, 0, 0)]
SHAPES += [(11000, 1, 1000), (12000, 1, 650), (4000, 1, 160), (20000, 2, 1000)]


def small_trace(folder):
    (folder / "nodes.csv").write_text(
        "sn,cpu_milli,memory_mib,gpu,model\n"
        + "".join(f"n{n},96000,400000,{(8, 2)[n % 2]},{('G2', 'T4')[n % 2]}\n" for n in range(30))
    )
    shapes = random.Random(0).choices(SHAPES, k=200)
    (folder / "pods.csv").write_text(
        "name,cpu_milli,num_gpu,gpu_milli,memory_mib\n"
        + "".join(f"p{n},{cpu},{gpus},{part},9000\n" for n, (cpu, gpus, part) in enumerate(shapes))
    )
    nodes = read_nodes(str(folder / "nodes.csv"))
    return nodes, to_capacity(read_pods(str(folder / "pods.csv")), nodes, seed=1)
