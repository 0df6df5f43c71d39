# From the repository's root: docker build -f deploy/Dockerfile -t flink-autopilot:0.1.0 .
FROM python:3.15-slim AS build
WORKDIR /source
COPY requirements.lock ./
RUN python -m venv /opt/autopilot
RUN /opt/autopilot/bin/pip install --no-cache-dir --require-hashes -r requirements.lock
COPY LICENSE README.md pyproject.toml ./
COPY autopilot autopilot
COPY controller controller
COPY schemas schemas
COPY streams streams
RUN /opt/autopilot/bin/pip install --no-cache-dir --no-deps .

FROM python:3.15-slim
COPY --from=build /opt/autopilot /opt/autopilot
ENV PATH=/opt/autopilot/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
EXPOSE 8080
ENTRYPOINT ["autopilot"]
CMD ["run", "--listen", "0.0.0.0:8080"]
