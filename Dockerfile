FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY farm /src/farm
COPY workers /src/workers
COPY migrations /src/migrations
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -r /src

RUN useradd --create-home --uid 10001 farm
USER farm
WORKDIR /home/farm

ENTRYPOINT ["farm"]
CMD ["--help"]
