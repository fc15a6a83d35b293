# kubectl apply -f clusters/rayjob.yaml, with KubeRay 1.6 or later. Replace the names in capitals.
# The claim holds the data and the workspace, and must be ReadWriteMany: workers write checkpoints to it.
# GPU nodes need NVIDIA driver 580 or later. If REGISTRY is private, add imagePullSecrets to each pod's spec.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: textsr
spec:
  entrypoint: python /opt/textsr/search/vdsr_seeds.py /shared/data --out /shared/workspace --paper
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # the same command resumes
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP  # the dashboard is reachable only inside the cluster
      rayStartParams:
        num-cpus: "2"  # the other CPUs are for the driver
      template:
        spec:
          containers:
            - name: ray
              image: &image REGISTRY/textsr:0.2.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
              env: &no-gpu  # the image would otherwise expose host GPUs that Kubernetes has not allocated to the pod
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: SHARED_CLAIM}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0  # the search requests the nodes that it needs
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                resources:
                  limits: {cpu: "16", memory: 48Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
      - groupName: ocr  # for cluster.ocr_cpus, and trials without a GPU
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                resources:
                  limits: {cpu: "16", memory: 32Gi}
                env: *no-gpu
                volumeMounts: *mounts
            volumes: *volumes
