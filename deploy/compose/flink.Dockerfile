# Flink with the Kafka connector and the demo job.
FROM flink:2.4.0-java17 AS base

FROM maven:3.10-eclipse-temurin-25 AS build
WORKDIR /source
COPY --from=base /opt/flink/lib flink
COPY deploy/compose/pom.xml deploy/local/job/DemoJob.java ./
RUN mvn --quiet --batch-mode org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DincludeScope=runtime -DoutputDirectory=lib
RUN javac --release 17 -cp 'flink/*:lib/*' -d classes DemoJob.java
RUN jar -cfe lib/demo.jar DemoJob -C classes .

FROM base
COPY --from=build /source/lib /opt/flink/lib
# A new volume inherits the owner of this directory.
RUN mkdir /opt/flink/checkpoints
