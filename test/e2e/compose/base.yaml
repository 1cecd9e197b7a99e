services:
  base:
    image: ${IMAGE}
    environment: { INHERITED: 1.10 }
