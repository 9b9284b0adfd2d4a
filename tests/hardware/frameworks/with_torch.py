import statistics
import time

import torch

DEVICE = "cuda"


def total_bytes():
    shown = {torch.cuda.mem_get_info()[1], torch.cuda.get_device_properties(0).total_memory}
    return max(shown)


def allocate(size):
    torch.empty(size, dtype=torch.uint8, device=DEVICE)


def is_out_of_memory(error):
    torch.ones(1 << 20, device=DEVICE).sum().item()  # and the program can go on
    return isinstance(error, torch.cuda.OutOfMemoryError)


def model_and_batch():
    torch.manual_seed(0)
    layers = [layer for _ in range(6) for layer in (torch.nn.Linear(2048, 2048), torch.nn.GELU())]
    for layer in layers[::2]:
        torch.nn.init.kaiming_normal_(layer.weight)  # or the signal fades, and every loss is alike
    return torch.nn.Sequential(*layers).to(DEVICE), torch.randn(1024, 2048).to(DEVICE)


def stepper(model):
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-4)

    def step(batch):
        optimiser.zero_grad()
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def train():
    model, batch = model_and_batch()
    return list(map(stepper(model), [batch] * 5))


def replay_graph():
    model, batch = model_and_batch()
    graph, warm_up = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.no_grad():
        warm_up.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up):
            model(batch)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            output = model(batch)
    for _ in range(3):
        batch.mul_(2)
        graph.replay()
        yield output.abs().mean().item()


def load_in_forks():
    model, batch = model_and_batch()
    step = stepper(model)
    loader = torch.utils.data.DataLoader(
        batch.cpu(), batch_size=256, num_workers=2, multiprocessing_context="fork", pin_memory=True
    )
    return [step(part.to(DEVICE)) for _ in range(2) for part in loader]


def compiled():
    _, batch = model_and_batch()
    return [torch.compile(lambda x: (x.sin() + x).abs().mean())(batch).item()]


def time_steps():
    model, batch = model_and_batch()
    step, seconds = stepper(model), []
    end = time.perf_counter() + 3
    while (began := time.perf_counter()) < end:
        step(batch)
        seconds.append(time.perf_counter() - began)
    return [statistics.median(seconds[len(seconds) // 3 :])]


def _per_second(action, seconds=4):
    """The first second does not count, since a slice begins with time saved up."""
    began, ends = time.perf_counter(), []
    while not ends or ends[-1] < began + seconds:
        action()
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
    counted = [end for end in ends if end > began + 1]
    return (len(counted) - 1) / (counted[-1] - counted[0])


def rates():
    """Of training steps that keep the card busy, and of tiny launches that leave it idle."""
    model, batch = model_and_batch()
    step, large, tiny = stepper(model), batch.repeat(8, 1), batch[0]
    step(large)
    steps = _per_second(lambda: step(large))
    return [steps, 100 * _per_second(lambda: [tiny.add_(1) for _ in range(100)], 2)]
