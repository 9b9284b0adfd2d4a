# 4096 MiB of any card.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  containers:
    - name: kernel
      image: example.com/notebook:1
      resources:
        limits:
          aliquot.dev/gpu-memory: 4Gi
