# 4096 MiB of any card.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  containers:
    - name: kernel
      image: example.com/notebook
      resources:
        limits:
          aliquot.dev/gpu-memory: 4Gi
