// nextflow run examples/basecall.nf --reads run1 --outdir results

params.reads = null
params.outdir = 'results'

process BASECALL {
    cpus 2
    publishDir params.outdir, mode: 'copy'

    input:
    path reads, stageAs: 'reads/*'

    output:
    path 'calls'

    // Status 3 is a finished run that skipped some input, which the manifest lists.
    script:
    """
    catcaller basecall reads -o calls -t ${task.cpus} || [ \$? -eq 3 ]
    """
}

workflow {
    BASECALL(file(params.reads, checkIfExists: true))
}
