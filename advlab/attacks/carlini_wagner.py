"""The Carlini-Wagner attacks."""
import math
import torch
from advlab.attacks.contract import attack
from advlab.attacks.cw_solver import P, Problem, solve
from advlab.attacks.goal import Goal
from advlab.attacks.ball import per_row, size

@attack
def cw_l2(model, x, y, *, target=None, kappa=0.0, c=None, steps=None, rounds=9, lr=None, objective="f6", box="tanh", restarts=1, start=None, seed=0):
    problem = Problem.of(model, x, Goal.of(y, target), kappa, objective, box)
    x = problem.x
    point = x.clone() if start is None else start.flatten(1).clamp(0,1)
    f, g, done = problem.probe(x)
    if c is not None:
        return x.where(done[:,None],solve(problem, point, per_row(c, x), lr or 0.05, 200 if steps is None else steps)[0])
    steps=P.get('steps',40) if steps is None else steps
    n=size(g,'l2').clamp_min(1e-12)
    reach=(f.abs()/n).clamp(1e-5,math.sqrt(x.shape[1])/4)
    c=(P['c0']*2*reach/n)[:,None]
    rate=P['r']*reach[:,None]/math.sqrt(x.shape[1])
    best,smallest=x.clone(),torch.full_like(n,math.inf)
    rows=(~done).nonzero()[:,0]
    for _ in range(rounds):
        if len(rows)==0: break
        b,d,last,c[rows]=solve(problem[rows],point[rows],c[rows],rate[rows],steps,True)
        old=smallest[rows]
        best[rows]=b.where((d<old)[:,None],best[rows]); smallest[rows]=d.minimum(old)
        found=smallest[rows].isfinite()
        point[rows]=best[rows].where(found[:,None],last)
        rate[rows]=(P['r2']*smallest[rows,None]/math.sqrt(x.shape[1])).where(found[:,None],3*rate[rows])
        rows=rows[~found|(d<old*(1-P['tol']))]
    return best
