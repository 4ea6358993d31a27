# The first name is that of public_url, and the second that of preview_domain. The controller must
# pass websockets and the Host header on, put no limit on the size of a body, and let a request take
# an hour. Set spec.ingressClassName, unless the cluster has a default class.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: paddock
spec:
  tls:
    - hosts: [paddock.example.org, "*.example-previews.net"]
      secretName: paddock-tls
  rules:
    - host: paddock.example.org
      http: &fronts
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: paddock
                port:
                  name: http
    - host: "*.example-previews.net"
      http: *fronts
