# The HTTP API and its page, at http://natslock-api:7480. Make the tokens, and list this folder under components:
#   kubectl create secret generic natslock-api --from-literal=token=$(openssl rand -hex 24) --from-literal=read-token=$(openssl rand -hex 24)
#   kubectl port-forward service/natslock-api 7480
# It has no TLS, so put an ingress with TLS before it if it must leave the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: app
      spec:
        template:
          spec:
            initContainers:
              - name: natslock
                env:
                  - { name: NATSLOCK_API_LISTEN, value: ":7480" }
                  - name: NATSLOCK_API_TOKEN
                    valueFrom:
                      secretKeyRef: { name: natslock-api, key: token }
                  - name: NATSLOCK_API_READ_TOKEN
                    valueFrom:
                      secretKeyRef: { name: natslock-api, key: read-token, optional: true }
                ports:
                  - { name: natslock-api, containerPort: 7480 }
