# Runs jobs through batchtools with its own template, and prints how each has ended.

library(batchtools)
options(batchtools.verbose = FALSE, batchtools.progress = FALSE)

registry <- makeRegistry("registry", conf.file = NA)
registry$cluster.functions <- makeClusterFunctionsSlurm("slurm-simple", scheduler.latency = 0, fs.latency = 1)
resources <- list(walltime = 600, ncpus = 1, memory = 400)

work <- function(task) switch(task,
  failure = stop("it fails"),
  hog = sum(rep(1, 2^27)),
  sleeper = Sys.sleep(600),
  nchar(task)
)
ids <- batchMap(work, c("one", "three", "failure", "hog", "sleeper"))

submitJobs(data.frame(job.id = 1:2, chunk = 1), c(resources, chunks.as.arrayjobs = TRUE))
submitJobs(3:5, resources)
invisible(suppressWarnings(waitForJobs(1:4, sleep = 0.5)))
while (nrow(findRunning(5)) == 0) Sys.sleep(0.2)
killed <- killJobs(5)

cat("done", unlist(reduceResultsList(findDone())), "\n")
cat("error", findErrors()$job.id, "\n")
cat("expired", findExpired()$job.id, "\n")
cat("killed", killed$job.id[killed$killed], "\n")
