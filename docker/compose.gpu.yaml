services:
  fusedet:
    image: fusedet-gpu
    build: {dockerfile: docker/Dockerfile.gpu}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility, video]}
