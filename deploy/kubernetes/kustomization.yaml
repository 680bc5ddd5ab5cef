apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml]

# Put the name of the image that you built and pushed in newName, and its tag in newTag.
# Keep to a tag that never moves, so that every replica runs the same version.
images:
  - {name: weir, newName: weir, newTag: v0.1.0}

configMapGenerator:
  - name: weir-policy
    files: [policy.yaml]
    options:
      disableNameSuffixHash: true # Weir reloads in place, so a change needs no new pods
