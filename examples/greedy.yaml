# It tries to take 20 GiB, is stopped at its 4 GiB, and keeps those.
apiVersion: v1
kind: Pod
metadata:
  name: greedy
spec:
  containers:
    - name: main
      image: python:3.11-slim
      resources:
        limits:
          aliquot.dev/gpu-memory: 4Gi
      readinessProbe:  # once it has said what it got
        exec: {command: [test, -e, /tmp/ready]}
        periodSeconds: 2
      command:
        - python3
        - -uc
        - |
          import signal, sys
          from ctypes import CDLL, byref, c_size_t, c_uint64, c_void_p

          signal.signal(signal.SIGTERM, lambda *_: sys.exit())
          cuda, context, block = CDLL("libcuda.so.1"), c_void_p(), c_uint64()
          if error := cuda.cuInit(0) or cuda.cuCtxCreate_v2(byref(context), 0, 0):
              sys.exit(f"CUDA does not start: error {error}")
          mib = 0
          while mib < 20480 and not error:
              error = cuda.cuMemAlloc_v2(byref(block), c_size_t(256 << 20))
              mib += 0 if error else 256
          answer = {0: "got them all", 2: "then CUDA was out of memory"}.get(error, f"error {error}")
          print(f"Allocated {mib} of the 20480 MiB that it wanted, and {answer}.")
          open("/tmp/ready", "w").close()
          signal.pause()
