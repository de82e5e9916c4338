# docker compose -f docker-compose.yml -f docker-compose.cuda.yml up
services:
  vsensor:
    image: vsensor-cuda
    build:
      args:
        DEVICE: cuda
    environment:
      VSENSOR_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
