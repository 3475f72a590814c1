scrape_configs:
  - job_name: fusedet
    scrape_interval: 5s
    static_configs:
      - targets: ["fusedet:8000"]
