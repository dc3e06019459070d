FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY schemas schemas
COPY engines engines
COPY service service
COPY npuforge npuforge
RUN python -m venv /opt/npuforge \
    && /opt/npuforge/bin/pip install --no-cache-dir --constraint constraints.txt ".[farm]"

FROM python:3.11-slim
COPY --from=build /opt/npuforge /opt/npuforge
RUN useradd --uid 10001 --user-group npuforge \
    && install -d -o npuforge -g npuforge -m 700 /data /certs
USER npuforge
WORKDIR /data
ENV PATH=/opt/npuforge/bin:$PATH NPUFORGE_HOST=0.0.0.0 NPUFORGE_DATA_DIR=/data
# Huge pages for the API process too, which passes large tensors on.
ENV GLIBC_TUNABLES=glibc.malloc.hugetlb=1
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD \
    python -c "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ.get('NPUFORGE_PORT', 8000)); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"
ENTRYPOINT ["npuforge"]
CMD ["serve"]
