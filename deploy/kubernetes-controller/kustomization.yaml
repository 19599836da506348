apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [controller.yaml, rbac.yaml, policy.yaml]

images:
  - {name: sliceq, newName: sliceq, newTag: local} # where you pushed it

# A change here rolls the pods.
configMapGenerator:
  - name: settings
    namespace: sliceq-controller
    literals:
      - SLICEQ_URL=http://sliceq.sliceq.svc:8080 # status; use https if it runs outside the cluster
      - SLICEQ_LOCATION=cluster
